#!/usr/bin/env bash
# Writes format-N.tar.xz: a small work directory and an exported model, as this release stores them.
# Run it once for each new format. The archives of earlier formats never change.
set -euo pipefail
archive=$(realpath "$(dirname "$0")")/format-$1.tar.xz
test ! -e "$archive"
cd "$(mktemp -d)"

tiny='{name="timm", model="test_resnet", pretrained=false}'
harness bench demo --search --trials 1 --set dataset.images=60 --set "backbone=$tiny" \
    --workdir work --json >report.json
run=$(ls work/artifacts)
harness export "$run" --workdir work --out model
harness clean --trained --workdir work
tar --create --xz --owner=0 --group=0 --exclude '*.onnx' --file "$archive" work model report.json
rm -r "$PWD"
