import json

import pytest

import wakeline
from tests.ledger.trees import watched
from tests.support.commands import cli

PEM = "-----BEGIN RSA PRIVATE KEY-----\nHIDDEN\nHIDDEN\n-----END RSA PRIVATE KEY-----"
NESTED = {"a": "SHOWN", "DB_PASS": 'x"HIDDEN', "secrets": {"k": ["}", "HIDDEN"]}, "z": "SHOWN"}
FILES = [
    (".env", 'A=SHOWN\nexport SIGNING_KEY="HIDDEN\nHIDDEN \\" HIDDEN\nHIDDEN"\nB=SHOWN\n'),
    (".env.local", "\ufeffDB_PASS=a, HIDDEN\r\n# OLD_TOKEN=HIDDEN\r\nB=SHOWN\r\n"),
    ("PROD.ENV", 'SETTINGS={"password":"HIDDEN","a":"SHOWN"}\nURL=pg://u:HIDDEN@SHOWN/db\n'),
    ("a.toml", "secret = '''\nHIDDEN\nx = HIDDEN'''\na = 'SHOWN'\napi_keys = [\n'HIDDEN',\n]\n"),
    ("a.toml", "db = {pass = 'HIDDEN', a = 'SHOWN'}\n[secrets]\nx = 'HIDDEN'\n[b]\ny = 'SHOWN'"),
    ("a.yaml", "db:\n  password: |\n    HIDDEN\n\n    HIDDEN\n  host: SHOWN\n"),
    ("a.yml", "- token: >-\n    HIDDEN\n  a: SHOWN\n- passwords:\n  - HIDDEN\n  b: SHOWN\n"),
    ("a.yaml", "env:\n- name: DB_PASS\n  value: HIDDEN\n- name: PORT\n  value: SHOWN\n"),
    ("a.yaml", "kind: Secret\ndata:\n  url: HIDDEN\ntype: SHOWN\n"),
    ("a.yaml", "db: {pwd: HIDDEN, a: SHOWN}\nenv:\n  - DB_PASS=HIDDEN\n  - A=SHOWN\n"),
    ("a.yaml", "password: [HIDDEN]\nsalt: 'it''s HIDDEN'\n\"pass\":\n  HIDDEN\na: SHOWN\n"),
    ("a.json", json.dumps(NESTED, separators=(",", ":"))),
    ("a.json", json.dumps(NESTED, indent=2)),
    ("a.json", json.dumps({"inner": json.dumps({"pass": "HIDDEN", "a": "SHOWN"})})),
    ("a.json", '[{"name":"DB_PASS","value":"HIDDEN"},{"pass":\n"HIDDEN","a":"SHOWN"}]'),
    ("a.ini", "[db]\npassword = HIDDEN\n  HIDDEN\nhost = SHOWN\n"),
    ("a.properties", "db.password=HIDDEN\\\nHIDDEN\ndb.host=SHOWN\n"),
    ("a.tfvars", 'private_key = <<-EOT\nHIDDEN\nEOT\nregion = "SHOWN"\n'),
    ("a.xml", '<db pass="HIDDEN" a="SHOWN"><password>\nHIDDEN\n</password><a>SHOWN</a></db>'),
    (".npmrc", "//example.com/:_authToken=HIDDEN\nfund=SHOWN\n"),
    (".netrc", "machine SHOWN login u password HIDDEN\n"),
    (".pgpass", "SHOWN:5432:db:u:HIDDEN\n"),
    ("id_rsa", PEM + "\nSHOWN\n"),
    ("settings.py", f'SECRET_KEY = "HIDDEN"\ntoken = SHOWN()\nX = """{PEM}"""\n'),
    ("a.py", 'API_KEY: str | None = "HIDDEN"\nhost: str = "SHOWN"\nSALT = (\n    "HIDDEN"\n)\n'),
    ("a.py", 'a = getenv("DB_PASS", "HIDDEN")\nb = getenv("HOST", "SHOWN")\n'),
    ("a.py", 'token: SecretStr = SecretStr("HIDDEN")\ntoken = read("SHOWN")\n'),
    ("a.ts", 'const apiKey: string = "HIDDEN";\nconst host: string = "SHOWN";\n'),
    ("Dockerfile", "ENV API_KEY HIDDEN\nENV HOST SHOWN\n"),
]


@pytest.mark.parametrize(("name", "text"), FILES)
def test_a_diff_hides_the_secrets_and_nothing_else(work, name, text):
    (work / name).write_bytes(text.encode())
    diff = cli("changes", watched(work, (work / name).unlink), "--diff").stdout
    assert "HIDDEN" not in diff
    assert diff.count("SHOWN") == text.count("SHOWN")
    assert diff.count("\n-") == len(text.splitlines()) + 1


def test_a_change_deep_inside_a_secret_shows_as_a_masked_line(work):
    path, text = work / "a.yaml", "password: |\n" + "  HIDDEN\n" * 9 + "  {}\n" + "  HIDDEN\n" * 9
    path.write_text(text.format("HIDDEN old"))
    run_id = watched(work, lambda: path.write_text(text.format("HIDDEN new")))
    context = ["   [masked]"] * 3
    lines = cli("changes", run_id, "--diff").stdout.splitlines()
    assert lines[4:] == [*context, "-  [masked]", "+  [masked]", *context]


@pytest.mark.parametrize("order", [1, -1])
def test_a_line_that_is_secret_on_one_side_only_is_masked(work, order):
    old, new = ["password: |\n  HIDDEN\n", "note: |\n  HIDDEN\n"][::order]
    (work / "a.yaml").write_text(old)
    run_id = watched(work, lambda: (work / "a.yaml").write_text(new))
    assert cli("changes", run_id, "--diff").stdout.endswith("\n   [masked]\n")


def test_a_reported_settings_file_is_masked_too():
    change = wakeline.record_change("edit", "a.yaml", before="a: 1", after="pass: |\n  HIDDEN")
    assert cli("changes", change.run_id, "--diff").stdout.endswith("+  [masked]\n")
