"""Short ways to write definitions and to read what the compiler says about them."""

from flowkeel.model.integrity import check_bundle
from flowkeel.model.limits import DEFAULT_LIMITS
from flowkeel.model.node_types import NodeType, Parameter
from flowkeel.model.plan import decode_bundle, encode_bundle
from flowkeel.model.values import to_text
from flowkeel.planner.bundles import bundle_of
from flowkeel.planner.compiler import Catalogue, Document, compile_documents
from flowkeel.planner.reading.documents import SourceText
from flowkeel.planner.report import refusal


def port(**flags):
    return Parameter(**{"connectable": True, "exposed": True, "configurable": True, **flags})


NODE_TYPES = {
    node_type.type_id: node_type
    for node_type in (
        NodeType("shop.step", accepts_any=True),
        NodeType(
            "shop.charge",
            parameters={
                "cents": port(schema={"type": "integer", "minimum": 1}, required=True),
                "token": port(sensitive=True),
                "memo": port(),
                "region": port(connectable=False),
                "order": port(configurable=False),
            },
        ),
        NodeType(
            "shop.notify",
            parameters={"text": port(required=True), "email": port(required=True, when_missing="skip")},
        ),
    )
}
CATALOGUE = Catalogue(NODE_TYPES, {})

# One of everything, for the tests that mutate or damage a definition.
RICH = """\
id: order
entrypoint: start
variables:
  - {name: skus, type: array, defaultValue: [a-1]}
  - {name: account, type: string, required: true}
  - {name: token, sensitive: true}
settings:
  maxRetries: 2
  concurrency: {key: inputs.account, limit: 1}
  compensation: {triggers: [run-cancel, node-failure], retry: {backoffMs: 10}}
triggers:
  - {id: nightly, type: schedule, config: {cron: 30 2 * * *, inputs: {account: main}}}
nodes:
  - {id: start, typeId: core.input, next: fan}
  - {id: fan, typeId: core.parallel, config: {branches: [reserve, charge]}, after: join}
  - id: charge
    typeId: shop.charge
    config: {cents: 100}
    inputs: {token: "Bearer {{ inputs.token }}", memo: {type: variable, variableName: account}}
    settings: {timeoutMs: 5000, retry: {multiplier: 1.5}, onUnknownOutcome: compensate}
    compensation: {nodeTypeId: shop.step, inputMapping: {account: "${nodes.start.output.account}"}}
  - id: reserve
    typeId: core.map
    config: {items: inputs.skus, typeId: shop.step, maxParallel: 2}
    inputs: {sku: "{{ item }}", place: "{{ index + 1 }}"}
  - {id: join, typeId: core.merge, config: {strategy: concat}, next: poll, onError: sorry}
  - {id: poll, typeId: shop.step, inputs: {seen: ["{{ run.outputs.join.output }}", 1.5, null]}, next: route}
  - id: route
    typeId: core.conditional
    config:
      expression: run.outputs.poll.state
      branches:
        - {when: pending, target: poll, loopback: {maxIterations: 3}}
        - {when: 2, target: review}
      default: again
  - {id: review, typeId: core.approvalGate, config: {title: Ship it}}
  - {id: again, typeId: core.subWorkflow, config: {workflowId: order, inputMapping: {account: account}}}
  - {id: sorry, typeId: core.fail, config: {code: sorry}}
  - {id: done, typeId: core.output}
edges:
  - {sourceNodeId: review, targetNodeId: done, condition: {type: regex, left: output.action, right: ^acc}}
"""


def node(node_id, type_id="shop.step", **fields):
    return {"id": node_id, "typeId": type_id, **fields}


def edge(source, target, **fields):
    return {"sourceNodeId": source, "targetNodeId": target, **fields}


def flow(*nodes, **fields):
    return {"id": "flow", "nodes": list(nodes), **fields}


def parallel(node_id, *branches, **fields):
    return node(node_id, "core.parallel", config={"branches": list(branches)}, **fields)


def conditional(node_id, *branches, default=None, **fields):
    cases = [{"when": when, "target": target} for when, target in branches]
    config = {"expression": "inputs.choice", "branches": cases, "default": default}
    return node(node_id, "core.conditional", config=config, **fields)


def child_call(node_id, workflow_id, config=None, **fields):
    return node(node_id, "core.subWorkflow", config={"workflowId": workflow_id, **(config or {})}, **fields)


def compiled(*definitions, catalogue=CATALOGUE, limits=DEFAULT_LIMITS):
    texts = [each if isinstance(each, str) else to_text(each) for each in definitions]
    return compile_documents([Document("", text) for text in texts], catalogue, limits)


def faults(*definitions, **options):
    return [(issue.kind, issue.path) for issue in compiled(*definitions, **options).issues]


def only_issue(*definitions, **options):
    [issue] = compiled(*definitions, **options).issues
    return issue


def bundle(*definitions):
    """The first definition's bundle, after it has been stored and checked as the scheduler would."""
    result = compiled(*definitions)
    assert result.issues == []
    stored = decode_bundle(encode_bundle(bundle_of(next(iter(result.plans)), result.plans, NODE_TYPES)))
    assert check_bundle(stored) == []
    return stored


def plan(*definitions):
    return next(iter(bundle(*definitions).plans.values()))


def nodes_of(*definitions):
    return {each.id: each for each in plan(*definitions).nodes}


def read_document(document, limits=DEFAULT_LIMITS):
    """The document's value, which need not be a definition."""
    source = SourceText(document, limits)
    if issues := source.issues():
        raise refusal(document.name or "the document", issues)
    return source.value
