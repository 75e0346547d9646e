import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "batches.md"


def test_the_pages_first_example_runs(start_cluster, tmp_path):
    cluster = start_cluster(tools=["offpath.tools.examples"])
    example = re.search(r"```sh\n(.+?)```", PAGE.read_text(), re.DOTALL)[1]
    script = f'offpath() {{ "{sys.executable}" -m offpath "$@"; }}\n{example}'
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"OFFPATH_URL": cluster.url}, check=True)
    assert [row.split(",")[-1] for row in (tmp_path / "results.csv").read_text().splitlines()] == [
        '"result.price"',
        '"8.75"',
        '"39.90"',
    ]
