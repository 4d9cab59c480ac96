#!/usr/bin/env bash
# Tests the oldest and the newest supported pair of Python and torch, each in a temporary
# environment of some 7 GB. Arguments go to pytest: `tests` runs everything, and not the quick check.
set -euo pipefail
cd "$(dirname "$0")/.."

EXTRAS=dev,basecall,export,g2p,lm,mlflow,parquet,pretrained,s3,serve,sweeps,text,wandb
QUICK=(
  tests/audio
  tests/data/test_fetch.py
  tests/devices/test_placement.py
  tests/export/test_export.py
  tests/end_to_end/test_python.py::test_it_gives_the_commands_folder_and_bits_and_leaves_nothing_behind
  tests/end_to_end/test_ranks.py::test_k_is_the_first_launchs_number_of_ranks
  tests/end_to_end/test_sharding.py::test_it_matches_an_unsharded_run_and_resumes_as_one
  tests/release/test_releases.py::test_each_format_version_gives_its_recorded_output_and_resumes
)
(($#)) || set -- "${QUICK[@]}"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

test_pair() {
  local python=$1 torch=$2 && shift 2
  local install=(.venv/bin/uv pip install --quiet --no-cache --python "$scratch/env")
  .venv/bin/uv venv --quiet --clear --seed --python "$python" "$scratch/env"
  "${install[@]}" 'setuptools<81' wheel "torch==$torch" --editable ".[$EXTRAS]"
  "${install[@]}" --no-build-isolation visdom
  "$scratch/env/bin/python" -m pytest --numprocesses 2 --dist worksteal "$@"
}

test_pair "${OLDEST_PYTHON:-3.11.2}" 2.10.0 "$@"
test_pair "${NEWEST_PYTHON:-3.14}" 2.16.0 "$@"
