from tests.support.programs import run_command
from tests.support.proxy import run_proxy_process


async def test_check_summarizes_valid_file_and_reports_missing_file(tmp_path):
    (tmp_path / "good.yaml").write_text("endpoints: {careful: {rounds: 3, judge: true}}")
    valid_result = await run_command(tmp_path, "check", "--config", "good.yaml")
    assert "careful: panel on the request's model, at most 10 calls" in valid_result.stdout
    missing_result = await run_command(tmp_path, "check", "--config", "absent.yaml")
    assert (missing_result.returncode, missing_result.stderr) == (
        1,
        "debate-proxy: absent.yaml: No such file or directory\n",
    )


async def test_check_rejects_unknown_redis_option(tmp_path):
    (tmp_path / "odd.yaml").write_text("redis_url: redis://127.0.0.1:1/0?no_such_option=1")
    assert "redis_url" in (await run_command(tmp_path, "check", "--config", "odd.yaml")).stderr


async def test_check_and_serve_name_unpriced_model(tmp_path, upstream):
    settings = {
        "upstreams": {"main": {"base_url": upstream.url}},
        "endpoints": {"default": {"model": "custom"}},
    }
    async with run_proxy_process(tmp_path, settings) as proxy:
        result = await run_command(tmp_path, "check", "--config", str(proxy.config))
    assert "custom on main" in result.stdout.splitlines()[-1]
    assert '"models":["custom on main"]' in proxy.log.read_text()
