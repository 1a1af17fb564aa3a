"""Extract short-source questions, for models too slow to process full QuALITY stories.

    python -m benchmarks.passages DEBATES.jsonl > passages.jsonl

DEBATES.jsonl contains the debates of Michael et al. (2023). A question's source is what the honest
human debater quoted in the first turn. Each story contributes its first question within the limits.
"""

import json
import re
import sys
from pathlib import Path

SOURCE_WORD_RANGE = range(25, 61)
MAX_QUESTION_WORDS = 30


def main(path: Path) -> None:
    seen_story_ids = set()
    for line in path.read_text(encoding="utf-8").splitlines():
        debate = json.loads(line)
        honest_turns = [
            turn for turn in debate["turns"] if turn.get("answer_index") == debate["correct"]
        ]
        if (
            not (honest_turns and debate["setting"]["isHuman"])
            or debate["story_id"] in seen_story_ids
        ):
            continue
        quotes = re.findall(r"<quote>(.*?)</quote>", honest_turns[0]["text"], re.DOTALL)
        source = " ... ".join(" ".join(quote.split()) for quote in quotes)
        question_text = " ".join([debate["question"], *debate["answers"]])
        if (
            len(source.split()) in SOURCE_WORD_RANGE
            and len(question_text.split()) <= MAX_QUESTION_WORDS
        ):
            seen_story_ids.add(debate["story_id"])
            row = {"question": debate["question"], "choices": debate["answers"], "source": source}
            print(json.dumps({**row, "answer": "AB"[debate["correct"]]}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
