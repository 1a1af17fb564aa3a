"""Runs the examples in the docs and checks their links."""

import asyncio
import re
import shlex
import subprocess
import sys
from pathlib import Path

import openai
import pytest
import yaml

from middleware.cli.main import main
from middleware.settings.loader import load_settings
from middleware.settings.schema import Settings
from tests.support.programs import COMMAND, clean_environment, require_executable
from tests.support.proxy import QUESTION

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def find_commands(page):
    """Return the arguments of each `debate-proxy` command in `page`."""
    lines = "".join(find_code_blocks(page, "sh")).replace("\\\n", "").splitlines()
    lines = [line.partition(" > ")[0] for line in lines]
    token_lists = [shlex.split(line, comments=True) for line in lines if "debate-proxy " in line]
    return [tokens[tokens.index("debate-proxy") + 1 :] for tokens in token_lists]


def find_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken_links = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert not broken_links


@pytest.mark.parametrize(
    "text",
    [text for page in PAGES for text in find_code_blocks(page, "yaml")],
    ids=lambda text: text.split()[0],
)
def test_settings_examples_are_valid(text, tmp_path):
    example = yaml.safe_load(text)
    # An example is a complete file, a mapping of endpoints, or the keys of one endpoint.
    if "judge" in example:
        example = {"example": {"protocol": "adversarial", **example}}
    if not example.keys() <= Settings.model_fields.keys():
        example = {"endpoints": example}
    (path := tmp_path / "example.yaml").write_text(yaml.safe_dump(example))
    names = re.findall(r"\$\{(\w+)", text)
    settings = load_settings(path, environ={name: name for name in names})
    assert settings.endpoints.keys() >= example.get("endpoints", {}).keys()


@pytest.mark.parametrize(
    "arguments", [tokens for page in PAGES for tokens in find_commands(page)], ids=" ".join
)
def test_documented_commands_parse(arguments, monkeypatch):
    monkeypatch.setattr(f"middleware.cli.commands.{arguments[0]}.run", lambda _: 0)
    assert main(arguments) == 0


async def test_tuning_commands_run_on_example_dataset(upstream, tmp_path):
    page = ROOT / "docs/tuning.md"
    dataset = find_code_blocks(page.with_name("data-files.md"), "json")[0]
    (tmp_path / "questions.jsonl").write_text(dataset)
    (tmp_path / "settings.yaml").write_text(find_code_blocks(PAGES[0], "yaml")[0])
    environment = clean_environment(
        OPENAI_BASE_URL=upstream.url, DEBATE_PROXY_STATE_DIR=str(tmp_path)
    )
    for name, _, *options in find_commands(page)[:2]:
        command = [COMMAND, name, "questions.jsonl", *options]
        stdout = await asyncio.to_thread(
            subprocess.check_output, command, cwd=tmp_path, env=environment, text=True
        )
        assert "careful" in stdout


@pytest.mark.parametrize(
    "example",
    [text for page in PAGES[1:] for text in find_code_blocks(page, "python") if "client." in text],
    ids=lambda text: text.split("(")[0],
)
async def test_client_examples_run(example, start_proxy, upstream):
    proxy = await start_proxy(endpoints={"careful": {}, "court": {"protocol": "adversarial"}})
    with openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="unused") as client:
        example_globals = {"client": client, "messages": QUESTION, "story": "Mira went to Lyon."}
        await asyncio.to_thread(exec, example, example_globals)
    assert len(upstream.received) > 1


async def test_readme_client_and_cache_examples_run(start_proxy, redis_server):
    require_executable("curl")
    proxy = await start_proxy(redis_url=redis_server.url)

    async def capture_stdout(*command):
        command = [part.replace("http://127.0.0.1:8000", proxy.url) for part in command]
        return await asyncio.to_thread(subprocess.check_output, command, text=True)

    (client,) = find_code_blocks(PAGES[0], "python")
    assert "The answer is 42. {'id': 'deb_" in await capture_stdout(sys.executable, "-c", client)
    (cache_example,) = [text for text in find_code_blocks(PAGES[0], "sh") if "curl" in text]
    assert (await capture_stdout("sh", "-c", cache_example)).splitlines() == re.findall(
        r"^# (.+)", cache_example, re.MULTILINE
    )
