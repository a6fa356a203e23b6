BIN := .venv/bin

.PHONY: gen
gen:
	PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -I protos --python_out=gen --grpc_python_out=gen \
		--mypy_out=quiet:gen --mypy_grpc_out=quiet:gen protos/flowkeel/v1/*.proto
