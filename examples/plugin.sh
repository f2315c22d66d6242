#!/bin/sh
# A devd plug-in: one FPGA for each Xilinx XDMA device node.
#   devd list --plugin examples/plugin.sh
# It prints one JSON object. On failure, a plug-in prints the cause to stderr and exits nonzero.
printf '{"devices": ['
separator=
for node in "${DEV:-/dev}"/xdma[0-9]*_user; do
    [ -e "$node" ] || continue
    if [ -w "$node" ]; then health=ok; else health=failed; fi
    printf '%s{"type": "FPGA", "vendor": "xilinx", "health": "%s", "priority": 100, "attributes": {"node": "%s"}}' \
        "$separator" "$health" "${node##*/}"
    separator=,
done
printf ']}\n'
