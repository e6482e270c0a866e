import pytest

from glassloop.base.secrets import without_secrets


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("no route to postgresql://shop:hunter2@db/shop", "no route to postgresql://***@db/shop"),
        ("redis://:p@ss@cache:6379/0", "redis://***@cache:6379/0"),
        ("amqp://shop:a/b#c@queue/main", "amqp://***@queue/main"),
        ("https://ghp_abc@git.example/a.git", "https://***@git.example/a.git"),
        (
            "429 for 'http://a/?city=Turku&api_key=abc'",
            "429 for 'http://a/?city=Turku&api_key=***'",
        ),
        (
            "/v1?key=abc&q=1&X-Amz-Signature=f0&code=x",
            "/v1?key=***&q=1&X-Amz-Signature=***&code=***",
        ),
        ("host=db password=hunter2 user=shop", "host=db password=*** user=shop"),
        ("host=db password = 'two words' user=shop", "host=db password = *** user=shop"),
        ("Server=db;Pwd={a;b};AccountKey=YQ==;Uid=me", "Server=db;Pwd=***;AccountKey=***;Uid=me"),
        ("{'x-api-key': 'abc', 'accept': 'json'}", "{'x-api-key': ***, 'accept': 'json'}"),
        ('{"client_secret":"a\\"b","id":1}', '{"client_secret":***,"id":1}'),
        ("[(b'authorization', b'Basic YTpi')]", "[(b'authorization', ***)]"),
        ("Authorization: Basic c2hvcDpwdw==\nHost: a", "Authorization: Basic ***\nHost: a"),
        ("X-Api-Key: 0123abcd was refused", "X-Api-Key: *** was refused"),
        ("Illegal header b'Bearer sk-a1.b2\\n'", "Illegal header b'Bearer ***\\n'"),
    ],
)
def test_a_credential_is_taken_out_and_the_rest_stays(text, shown):
    assert without_secrets(text) == shown
    assert without_secrets(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'token'",
        "invalid token: expired",
        "Unexpected token: '<'",
        "Bearer authentication is required",
        'password authentication failed for user "shop"',
        "max_tokens=5000 is too large, and sort(key=len) failed",
        "missing fields: ['password', 'email']",
        "404 for http://localhost:8080/@scope/name?zipcode=20100&to=me@example.com",
        '{"url":"http://example.com","email":"me@example.com"}',
    ],
)
def test_text_without_a_credential_is_unchanged(text):
    assert without_secrets(text) == text


def test_the_value_of_a_variable_named_like_a_secret_is_taken_out(monkeypatch, tmp_path):
    monkeypatch.setenv("SHOP_API_KEY", "zq81/not real+77\n")
    monkeypatch.setenv("PGPASSWORD", "two\nlines of it")
    text = "zq81/not real+77, /bot/zq81%2Fnot%20real%2B77/send, 'two\\nlines of it'"
    assert without_secrets(text) == "***, /bot/***/send, '***'"

    kept = {"USE_TOKEN": "true", "KEYBOARD": "finnish-mac", "APP_CREDENTIALS": str(tmp_path)}
    for name, value in kept.items():
        monkeypatch.setenv(name, value)
        assert without_secrets(value) == value


def test_known_secrets_are_taken_out_even_where_they_overlap():
    assert without_secrets("a abcdef z", ["abcd", "cdef", ""]) == "a *** z"


@pytest.mark.parametrize(
    "piece", ["://", "://a:", "?a", "a", "token='", "pwd={", "token=,", ",", "bearer ", 'token":"']
)
def test_a_long_text_that_nearly_matches_all_along_is_read_to_its_end(piece):
    text = "token=" + piece * (100_000 // len(piece)) + "\n?key=abc"
    assert without_secrets(text).endswith("\n?key=***")
