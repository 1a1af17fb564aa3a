"""Check that TRL trains on what `debate-proxy export` wrote, with a few DPO steps on the CPU.

    python scripts/dpo_check.py OUT/model

Requires `trl`, which depends on PyTorch; install it in a separate environment.
"""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from datasets import load_dataset
from trl import DPOConfig, DPOTrainer, KTOConfig, KTOTrainer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains preferences.jsonl and rewards.jsonl")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--pairs", type=int, default=4, help="number of training pairs")
    args = parser.parse_args()

    with TemporaryDirectory() as temporary_directory:
        pairs, rewards = (
            load_dataset(
                "json",
                data_files=str(args.directory / name),
                split="train",
                cache_dir=temporary_directory,
            )
            for name in ("preferences.jsonl", "rewards.jsonl")
        )
        pairs = pairs.select(range(min(args.pairs, len(pairs))))
        common_options = {
            "output_dir": temporary_directory,
            "use_cpu": True,
            "bf16": False,
            "report_to": "none",
        }
        config = DPOConfig(
            max_steps=args.steps,
            per_device_train_batch_size=1,
            per_device_eval_batch_size=1,
            learning_rate=1e-5,
            logging_steps=1,
            gradient_checkpointing=False,
            precompute_ref_log_probs=True,
            save_strategy="no",
            **common_options,
        )
        trainer = DPOTrainer(args.model, args=config, train_dataset=pairs, eval_dataset=pairs)
        metrics_before = trainer.evaluate()
        trainer.train()
        metrics_after = trainer.evaluate()
        # Constructing the trainer tokenizes every record.
        kto_trainer = KTOTrainer(
            args.model, args=KTOConfig(**common_options), train_dataset=rewards
        )

    result = {
        "pairs": len(pairs),
        "steps": trainer.state.global_step,
        "loss_before": metrics_before["eval_loss"],
        "loss_after": metrics_after["eval_loss"],
        "margin_after": metrics_after["eval_rewards/margins"],
        "reward_records_read": len(kto_trainer.train_dataset),
    }
    print(json.dumps(result))
    return 0 if result["loss_after"] < result["loss_before"] else 1


if __name__ == "__main__":
    sys.exit(main())
