#!/bin/sh
# A run from start to end with grpcurl alone. It needs an engine (`flowkeel dev`), but no worker and no protos.
set -eu

call() {
    grpcurl -plaintext -expand-headers -H 'authorization: Bearer ${FLOWKEEL_API_KEY}' \
        -d "$2" "${FLOWKEEL_ADDRESS:-127.0.0.1:7470}" "flowkeel.v1.$1"
}
export FLOWKEEL_API_KEY="${FLOWKEEL_API_KEY:-unused}"

echo "Register a workflow that waits for an approval"
call WorkflowService/RegisterWorkflows \
    '{"documents": [{"text": "id: expense\nnodes:\n  - {id: review, typeId: core.approvalGate}"}]}'

echo "Start a run"
created=$(call RunService/CreateRun '{"workflowId": "expense", "inputsJson": "{\"cents\": 4200}"}')
echo "$created"
run=$(echo "$created" | sed -n 's/.*"run_*[iI]d": "\(.*\)".*/\1/p')

echo "Approve it"
call RunService/ResolveInterrupt \
    '{"runId": "'"$run"'", "nodeId": "review", "resumeJson": "{\"action\": \"accept\"}"}'

echo "Read its events"
call RunService/StreamRunEvents '{"runId": "'"$run"'"}'

echo "Get its result"
call RunService/WaitRun '{"runId": "'"$run"'"}'
