# One image for every service, and the base for your workers. Debian, because RE2 has no wheel for musl.
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE* ./
COPY gen gen
COPY services services
RUN python -m venv /opt/flowkeel \
 && /opt/flowkeel/bin/pip install --no-cache-dir --constraint constraints.txt '.[otel]'

FROM python:3.11-slim
# The user needs a home: PostgreSQL's client looks there for certificates.
RUN useradd --uid 10001 --user-group --create-home flowkeel
COPY --from=build /opt/flowkeel /opt/flowkeel
ENV PATH=/opt/flowkeel/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /tmp
EXPOSE 7470 7480
ENTRYPOINT ["flowkeel"]
CMD ["--help"]
