import json

import pytest

from afterglow._cli.main import main


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and returns its JSON."""
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        capsys.readouterr()
        status, printed = main([*line.split(), "--json"]), capsys.readouterr()
        assert status == code, printed
        run.stderr = printed.err
        return json.loads(printed.out)

    return run
