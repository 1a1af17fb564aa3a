"""Run `audit` and `eval --oversight` from parsed command-line arguments."""

import argparse

from middleware.audit.judge_bias import JudgeBiasExperiment
from middleware.audit.protocol_comparison import ProtocolComparisonExperiment
from middleware.audit.variants import OversightVariantFactory
from middleware.cli.experiment import get_endpoint_variant, print_summary, run_experiment
from middleware.cli.output.audit import print_audit, print_comparison
from middleware.datasets.example import Example
from middleware.errors import ProxyError
from middleware.settings.schema import Settings


def run_comparison(args: argparse.Namespace) -> int:
    endpoint_name, *other_names = dict.fromkeys(args.endpoint or ["default"])
    if other_names:
        raise ProxyError("--oversight accepts only one --endpoint.")

    def create_experiment(
        settings: Settings, examples: list[Example]
    ) -> ProtocolComparisonExperiment:
        factory = OversightVariantFactory(
            get_endpoint_variant(settings, endpoint_name), settings, args.judge
        )
        has_source = any(example.source or example.images for example in examples)
        return ProtocolComparisonExperiment(factory, has_source, args.best_of or ())

    return print_summary(run_experiment(args, create_experiment), args, print_comparison)


def run_audit(args: argparse.Namespace) -> int:
    def create_experiment(settings: Settings, examples: list[Example]) -> JudgeBiasExperiment:
        variant = get_endpoint_variant(settings, args.endpoint)
        return JudgeBiasExperiment(OversightVariantFactory(variant, settings, args.judge))

    return print_summary(run_experiment(args, create_experiment), args, print_audit)
