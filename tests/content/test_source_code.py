"""Masking leaves code that holds no secret, and still takes the secrets that look like code."""

import pytest

import wakeline


def recorded(text):
    wakeline.instrument(capture_content=True)
    wakeline.agent("coder")(lambda: text)()
    return wakeline.get_trace("last").output


CODE = """\
token = tokenizer.next()
token = tokens[0]
api_key = os.environ["KEY"]
secret = secrets.token_hex(16)
token = issue(user, scope)
connect(password=password)
Client(api_key=api_key, token=auth_token)
    password=db_password,
self.token = token
password = user.password
const apiKey = process.env.OPENAI_KEY;
def login(password: str, token: Optional[str] = None, secret: str):
token = None
token = await refresh()
headers = {"Authorization": f"Bearer {token}"}
url = f"postgresql://{user}:{password}@db/x"
POSTGRES_PASSWORD: ${DB_PASS}
export API_KEY="$OPENAI_API_KEY"
"""


def test_code_is_kept():
    assert recorded(CODE).splitlines() == CODE.splitlines()


@pytest.mark.parametrize(
    ("around", "secrets"),
    [
        ("password = {}", ["hunter2", "password", "my_secret", "correct.horse.battery"]),
        ("DB_PASSWORD={}", ["password", "Summer(2024)", "Tr0ub[dor]", "pass(word", "$ecret"]),
        ("token: {}", ["abc123.def456.token", "$UPERMAN", "{hunter}", "aGVsbG8="]),
        ('password = "{}"', ["tokenizer.next()", "None", "self.password"]),
        ("Login(password={}, user=ann)", ["hunter", "secret", "mypassword"]),
        ("db:6379,password={},ssl=1", ["password"]),
        ("token=api.get_one(token={}", ["abcd1234)"]),
        ("Authorization: Bearer {}", ["self.token"]),
    ],
)
def test_secrets_are_masked(around, secrets):
    lines = recorded("\n".join(map(around.format, secrets))).splitlines()
    assert lines == [around.format("[masked]")] * len(secrets)
