"""A secret that another program printed reaches no output of ours, and other text stays as it is."""

import pytest

from easybuild_site import HOOKS, easyconfig, stocked_site
from lab import cli, write
from module_site import ModuleSite
from torchhooks.host.redaction import redacted

SECRET = "s3cr3tP4ssw0rdXy9"
FOLDERS = {"PWD": "/x/build", "OLDPWD": "/x/source"}
LEAKS = [
    "https://ann:{}@index.invalid/simple",
    "https://ann@uni.invalid:{}@index.invalid/simple",
    "https://ann:a/{}@index.invalid/simple",
    "git+https://{}@git.invalid/a.git",
    "https://conda.invalid/t/ab-{}/main/linux-64",
    "https://dl.invalid/{}/org/repo/",
    "https://index.invalid/a.whl?X-Amz-Signature={}&a=1",
    "https://index.invalid/a.whl?private_token={}",
    "Authorization: Basic {}",
    "proxy-authorization: Negotiate {}",
    "{{'Authorization': 'token {}'}}",
    "PRIVATE-TOKEN: {}",
    "X-Api-Key: {}",
    "twine upload --password {} a.whl",
    "twine upload -u ann -p {}",
    "wget --http-password={}",
    "svn --password 'two {}'",
    "curl -u ann:{} x",
    "sshpass -p {} ssh",
    "AWS_SECRET_ACCESS_KEY={}",
    '{{"password": "{}"}}',
    "hf_{}",
    "Command '['svn', '--password', '{}']' returned 1",
    "('svn', b'--password', b'it\\'s {}')",
    "['svn', '--password=two {}']",
    '["curl", "-u", "ann:two {}"]',
    '[\n  "twine",\n  "upload",\n  "-p",\n  "{}"\n]',
    '"[\\"svn\\", \\"--password\\", \\"{}\\"]"',
    "['sshpass', '-p', '{}', 'ssh']",
    "['curl', '-H', 'X-API-Key:{}']",
    "['cmake', '-DHUB_TOKEN:STRING=a&{}']",
    "curl -uann:{} x",
    "curl -fsSLu 'ann:{}' x",
    "mysql -h db -p{}",
    "cmake -DHUB_TOKEN:STRING={} ..",
    "X-JFrog-Art-Api: {}",
    "Ocp-Apim-Subscription-Key:{}",
    "[('X-Auth-Key', '{}')]",
    "MYSQL_PWD={} mysql",
    "SSHPASS={} sshpass -e ssh",
    "{{'SLURM_JWT': '{}'}}",
]


@pytest.mark.parametrize("leak", LEAKS)
def test_each_kind_of_secret(leak):
    assert SECRET not in redacted(f"fatal: {leak.format(SECRET)} failed", {})


@pytest.mark.parametrize(
    "text",
    [
        "/x/tokenizers/tokenizers.abi3.so: undefined symbol: _ZN2at9Tokenizer6encodeEv",
        "undefined reference to `torchtext::Tokenizer::encode(Token::Kind)'",
        "https://files.invalid:8080/packages/ab/cd/0123456789abcdef0123456789abcdef/Torch2Tools-1.0.tar.gz a@b",
        "/x/hf_transfer.cpython-311-x86_64-linux-gnu.so, python -u train.py; mkdir -p build",
        "cannot read /etc/passwd in /apps/tokens",
        "g++ -u _init -uns::start -Wl,-u,main -undefined dynamic_lookup -use_fast_math -Rpass=inline -unroll:4",
        "['gcc', '-I/usr/include/mysql', '-pthread', '-o', 'login', '-pipe', '-u', 'main', '-DUSE_JWT=1']",
        "cmake -DUSE_TOKEN:BOOL=ON -DWITH_JWT=OFF -DSIGNING_KEY:FILEPATH=/k",
        "x-api.c:12:3: error: 'Token::Identifier' is private; ld: -unknown: bad option; apt-key: command not found",
        "PWD=/x/build OLDPWD=/x/source; date -u +%H:%M:%S",
    ],
)
def test_what_is_no_secret(text):
    assert redacted(text, {"TOKENIZERS_PATH": "/x/tokenizers", "SSH_KEY": "/etc/passwd", **FOLDERS}) == text


@pytest.mark.parametrize("name", ["MYSQL_PWD", "SSHPASS", "SLURM_JWT", "PGPASSWORD", "DB_PW"])
def test_the_value_of_a_secret_variable(name):
    value = f"a\\{SECRET}"
    assert redacted(f"{value} {[value]}", {name: value}) == "*** ['***']"


def test_no_command_shows_one(lab, venv):
    told = " ".join(leak.format(SECRET) for leak in LEAKS[:3])
    venv.module("p/m")
    venv.package("p", f"from . import m\nraise ImportError({told!r})")
    venv.module("q/m")
    venv.package("q", f"import os\nos.write(2, {told!r}.encode())\nos.abort()")
    site = ModuleSite(lab)
    site.module("p/1", prefix=venv.prefix, text=f'setenv("EBROOTP", "{venv.prefix}")')
    site.module("refused/1", text=f"LmodError([[{told}]])")
    log = write(
        lab.home / "log", f"git clone {told}\nfatal: Authentication failed for {told}\nmake: *** [all] Error 1\n"
    )
    for command in (
        ["audit", venv.prefix, "--confirm"],
        ["doctor", "p", "q", "--python", venv.python],
        ["explain", log],
        ["site", "--confirm", "--format", "html"],
    ):
        result = cli(*command, "--verbose", **site.variables)
        assert "***@" in result.stdout and SECRET not in result.stdout + result.stderr, command


@pytest.mark.real
def test_no_report_of_a_build_holds_one(lab, standins):
    site, told = stocked_site(lab.home / "site", standins), LEAKS[0].format(SECRET)
    fails = write(lab.home / "fails", f"echo 'fatal: Authentication failed for {told}'; exit 1")
    site.eb(
        easyconfig(site, "Bundle", "p", postinstallcmds=[f"sh {fails}"]),
        HOOKS,
        f"--dump-test-report={lab.home}/test.md",
    )
    ours = (lab.home / "test.md").read_text().partition("#### torchhooks")[2].partition("#### Time")[0]
    reports = [path.read_text() for path in lab.home.rglob("*torchhooks-report.json")]
    assert reports and "[build-failure]" in ours and SECRET not in "".join([ours, *reports])
