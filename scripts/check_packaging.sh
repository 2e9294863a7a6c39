#!/usr/bin/env bash
# Installs the wheel, the sdist and the git URL outside the checkout, and scans there with no network.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python -m build --outdir "$scratch/dist" >"$scratch/build.log" 2>&1 || { cat "$scratch/build.log"; exit 1; }
python -c "
from tests.support.clips import write_clip
from tests.support.models import make_moving_frames
write_clip('$scratch/videos/clip.mp4', make_moving_frames(3))"

cd "$scratch"
python -m venv venv
for source in dist/*-abi3-*.whl dist/*.tar.gz "git+file://$checkout"; do
    venv/bin/pip install --quiet "$source"
    rm -f case.db* case.jsonl
    unshare --map-root-user --net venv/bin/sensiscan scan videos --case case.db >/dev/null
    venv/bin/sensiscan export case.db -o case.jsonl >/dev/null
    venv/bin/python -c "
import json
row = json.load(open('case.jsonl'))
assert row['status'] == 'complete', row
assert row['concepts']['violence']['score'] > 0 and 'nudity' in row['concepts'], row"
    venv/bin/pip uninstall --quiet --yes sensiscan
    echo "installed and scanned: $source"
done
