#!/usr/bin/env bash
DIR="$( cd "$( dirname "${BASH_SOURCE[0]}" )" >/dev/null 2>&1 && pwd )"
mkdir -p $DIR/../transfer
python3 -m fl_app.flare.console -m $DIR/.. -s fed_admin.json "$@"
