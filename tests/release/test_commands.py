"""Commands, flags, exit codes and the keys of `--json`."""

import pytest

from tests.release.helpers import command, released, usage
from tests.release.tour import tour

COMMANDS = released("commands")


def arity(arguments):
    """The least and the most arguments that a synopsis allows."""
    least = sum(not word.startswith("[") for word in arguments)
    return least, float("inf") if any("..." in word for word in arguments) else len(arguments)


@pytest.mark.parametrize("name", COMMANDS, ids=lambda name: name or "columnar-ingest")
def test_a_command_takes_what_it_took(name):
    before, now = COMMANDS[name], usage(*name.split())
    assert arity(now["arguments"])[0] <= arity(before["arguments"])[0]
    assert arity(now["arguments"])[1] >= arity(before["arguments"])[1]
    for flag, was in before["flags"].items():
        # The whole line is parsed before the help is shown, so this tries a flag, even a hidden one, and runs nothing.
        code, _, errors = command(*name.split(), "--help", flag, *["1"] * was["value"])
        assert code == 0, errors
        if shown := now["flags"].get(flag):
            assert shown["value"] == was["value"], flag
            assert was["default"] in (None, shown["default"]), flag
    for flag in (flag for flag, shown in now["flags"].items() if shown["required"]):
        assert before["flags"].get(flag, {}).get("required"), f"{flag} is newly required"


def test_json_output_keeps_its_keys_and_exit_codes(tmp_path, private_servers):
    now, found = tour(tmp_path, private_servers), []
    for line, before in released("json_output").items():
        if now[line]["exit"] != before["exit"]:
            found.append(f"{line}: exits {now[line]['exit']}, not {before['exit']}")
        keys = {*now[line]["keys"], *(key.rpartition(": ")[0] for key in now[line]["keys"])}
        found += [f"{line}: lacks {key}" for key in before["keys"] if key not in keys]
    assert not found, "\n".join(found)


def test_wrong_usage_exits_2_and_still_prints_json():
    code, out, _ = command("run", "--json")
    assert (code, '"error"' in out) == (2, True)
