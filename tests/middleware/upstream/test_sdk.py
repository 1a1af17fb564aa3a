"""The private and overridden library APIs that `middleware.upstream.sdk` depends on."""

import inspect
import tomllib
from importlib.metadata import version

import httpx2
import openai
import pytest
from openai._models import FinalRequestOptions


@pytest.mark.parametrize(
    ("method", "expected_parameters"),
    [
        (openai.AsyncOpenAI._build_request, "self options * retries_taken"),
        (openai.AsyncOpenAI.request, "self cast_to options * stream stream_cls"),
        (httpx2.AsyncClient.send, "self request * stream auth follow_redirects"),
    ],
)
def test_library_method_signature_is_unchanged(method, expected_parameters):
    spec = inspect.getfullargspec(method)
    assert [*spec.args, "*", *spec.kwonlyargs] == expected_parameters.split()


def test_request_options_declare_every_field_that_is_set():
    # `construct` and `model_copy` do not validate, so a renamed field would be silently ignored.
    call_fields = {"method", "url", "content", "headers", "timeout"}
    base_fields = {"max_retries", "security", "idempotency_key"}
    assert call_fields | base_fields <= FinalRequestOptions.model_fields.keys()


def test_default_headers_is_a_property():
    assert isinstance(inspect.getattr_static(openai.AsyncOpenAI, "default_headers"), property)


@pytest.mark.parametrize("package", ["openai", "httpx2"])
def test_package_is_pinned_to_the_installed_minor_version(package, pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    (requirement,) = (line for line in project["dependencies"] if line.startswith(package))
    major, minor = map(int, version(package).split(".")[:2])
    assert requirement.endswith(f">={major}.{minor},<{major}.{minor + 1}")
