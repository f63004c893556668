#!/usr/bin/env bash
# Install inkml as a user would, and run each kind of command away from the checkout.
#   scripts/check_install.sh wheel|git [EXTRA [NEW_VENV]]
# `git` installs the last commit. The environment is removed afterwards unless NEW_VENV names it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "$0: line $LINENO failed: $BASH_COMMAND" >&2' ERR
extra=${2:+[$2]}
venv=${3:-$work/venv}
if [ -e "$venv" ]; then echo "$venv exists already" >&2; exit 2; fi
"${PYTHON:-python3}" -m venv "$venv"
bin=$(cd "$venv/bin" && pwd)

if [ "$1" = git ]; then
    source="git+file://localhost$root"  # older pips want a host in a named requirement
else
    # From a copy, so that nothing left by an earlier build gets in.
    mkdir "$work/tree"
    cp -r "$root"/{inkml,configs,checkpoints,pyproject.toml,README.md} "$work/tree"
    "$bin/pip" wheel -q --no-deps -w "$work" "$work/tree"
    source="file://$(ls "$work"/*.whl)"
fi
"$bin/pip" install -q -c "$root/constraints.txt" "inkml$extra @ $source"

mkdir "$work/user"
cd "$work/user"
unset PYTHONPATH
# Numba's cache would outlive the package in site-packages, and hide a later editable install.
export INKML_CACHE=$work/cache NUMBA_CACHE_DIR=$work/numba
small=(data=simulated data.documents=8)
"$bin/inkml" train "${small[@]}" model.steps=10 model.views=1 hydra.run.dir=trained &
training=$!

samples=inkml-demo/samples
"$bin/inkml" demo
[ "$(grep -c '"mixed_line"' inkml-demo/sample-results/results.jsonl)" = 2 ]

if [ -n "$extra" ]; then backend=faiss; else backend=auto; fi
"$bin/python" -c "import importlib.util as u; assert bool(u.find_spec('faiss')) == bool('$extra')"
"$bin/inkml" scan "$samples"/*.hdr --json --windows --set window.stride=25 --set knn.backend=$backend >record.json
grep -q '"verdict": "mixed_line".*"windows": \[{.*"inflo"' record.json

wait "$training"
"$bin/inkml" scan "$samples/simulated-scan-one-ink.png" --model trained/model.safetensors &
scanning=$!
"$bin/inkml" train -m "${small[@]}" model=paper_mlp model.steps=20 model.hidden=4,8 hydra.sweep.dir=swept
[ "$(wc -l <swept/ranking.csv)" = 3 ]
wait "$scanning"
echo "inkml$extra works when installed from $1"
