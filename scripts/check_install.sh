#!/usr/bin/env bash
# Install inkml as a user would, and run each kind of command away from the checkout.
#   scripts/check_install.sh wheel|git [EXTRA [NEW_VENV]]
# `git` installs the last commit. The environment is removed afterwards unless NEW_VENV names it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
extra=${2:+[$2]}
venv=${3:-$work/venv}
if [ -e "$venv" ]; then echo "$venv exists already" >&2; exit 2; fi
"${PYTHON:-python3}" -m venv "$venv"
bin=$(cd "$venv/bin" && pwd)

if [ "$1" = git ]; then
    source="git+file://$root"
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
export INKML_CACHE=$work/cache
samples=inkml-demo/samples
"$bin/inkml" demo
[ "$(grep -c '"mixed_line"' inkml-demo/sample-results/results.jsonl)" = 2 ]

cube=("$samples/simulated-cube-with-addition.hdr" --json --set cube.method=p2p_inflo --set window.stride=25)
if [ -n "$extra" ]; then
    "$bin/inkml" scan "${cube[@]}" --set knn.backend=faiss >record.json
else
    "$bin/inkml" scan "${cube[@]}" >record.json
    if "$bin/python" -c 'import faiss' 2>/dev/null; then exit 1; fi
fi
grep -q '"verdict": *"mixed_line"' record.json

small=(data=simulated data.documents=8)
"$bin/inkml" train "${small[@]}" model.steps=10 model.views=1 hydra.run.dir=trained
"$bin/inkml" scan "$samples/simulated-scan-one-ink.png" --model trained/model.safetensors
"$bin/inkml" train -m "${small[@]}" model=paper_mlp model.steps=20 model.hidden=4,8 hydra.sweep.dir=swept
[ "$(wc -l <swept/ranking.csv)" = 3 ]
echo "inkml$extra works when installed from $1"
