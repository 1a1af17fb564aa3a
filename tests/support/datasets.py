"""Runs `eval`, `tune` and `audit` on generated datasets, against a scripted upstream."""

import asyncio
import json
import re

import yaml

from middleware.cli.main import main


def make_rows(row_count, labeled=True):
    """Return dataset rows in which the answer to question n is n."""
    rows = [{"question": f"What is {n} plus zero?", "answer": n} for n in range(row_count)]
    return rows if labeled else [{"question": row["question"]} for row in rows]


def get_question_number(received):
    return int(re.search(r"What is (\d+) plus", str(received.body["messages"]))[1])


def make_answer(question_number, is_correct):
    return f"The answer is {question_number if is_correct else question_number + 1000}."


class CliRunner:
    """Runs commands on the dataset and settings files in `directory`."""

    def __init__(self, directory, upstream, capsys):
        self.directory, self._capsys = directory, capsys
        self.settings = {"upstreams": {"main": {"base_url": upstream.url, "retries": 0}}}

    def write_dataset(self, rows, **endpoints):
        """Write `rows`, and configure `endpoints` for the next `run`."""
        (self.directory / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
        self.settings["endpoints"] = {
            name: {"model": "m", **endpoint} for name, endpoint in endpoints.items()
        }

    async def run(self, command, options=""):
        """Set `status`, `out` and `err`. With `--json`, return the parsed output."""
        (self.directory / "settings.yaml").write_text(yaml.safe_dump(self.settings))
        arguments = [command, "data.jsonl", "--config", "settings.yaml", *options.split()]
        self.status = await asyncio.to_thread(main, arguments)
        self.out, self.err = self._capsys.readouterr()
        return json.loads(self.out) if "--json" in options and self.out else None
