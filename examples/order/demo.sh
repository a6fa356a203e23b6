#!/bin/sh
# Runs an order that ships and one that cannot, then prints the ledger. Needs flowkeel on PATH.
set -eu
cd "$(dirname "$0")"
books=$(mktemp -d)
trap 'rm -rf "$books"' EXIT
export ORDER_LEDGER="$books/ledger.db"

order() {
    echo "\$ flowkeel run order.yaml shipment.yaml --nodes nodes.py --input '$1'"
    flowkeel run order.yaml shipment.yaml --nodes nodes.py --input "$1"
}

printf '\n1. An order that ships\n\n'
order '{"sku": "a-1"}'

printf '\n2. An order that cannot be delivered: it fails, and every step is undone\n\n'
status=0
order '{"sku": "b-2", "address": "nowhere"}' || status=$?
if [ "$status" != 1 ]; then
    echo "expected this run to fail with exit status 1, found $status" >&2
    exit 1
fi

printf '\n3. The ledger, which keeps the money for the first order only\n\n'
python3 order_ledger.py
