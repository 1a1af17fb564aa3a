import pytest

from middleware.upstream.errors import parse_error_response


@pytest.mark.parametrize(
    ("status", "details", "expected_status"),
    [
        (400, {"message": "API key not valid. Please pass a valid API key."}, 502),
        (400, {"message": "API key expired."}, 502),
        (403, {"message": "Your API key was reported as leaked."}, 502),
        (400, {"message": "Invalid schema: 'api_key' must be in required."}, 400),
        (400, {"message": "Invalid api_key property.", "param": "tools[0]"}, 400),
    ],
)
def test_only_rejection_of_operator_key_maps_to_502(status, details, expected_status):
    assert (
        parse_error_response(status, {"error": details}, {}, ["sk-ours"]).status == expected_status
    )


def test_secrets_are_redacted_without_altering_other_words():
    details = {"message": "max_tokens is bad for x and key_sk-12345678."}
    message = parse_error_response(400, details, {}, ["x", "sk-12345678"]).message
    assert message == "max_tokens is bad for [hidden] and key_[hidden]."


def test_out_of_range_retry_after_date_is_ignored():
    assert (
        parse_error_response(
            429, {}, {"retry-after": "Mon, 01 Jan 99999 00:00:00 GMT"}, []
        ).retry_after
        is None
    )
