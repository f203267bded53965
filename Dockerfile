# Targets: server (the default), trainer, gpu-server. See docs/deployment.md.
ARG BASE=python:3.11-slim-bookworm

# pip lives in a venv of its own, and installs into one that never has it.
FROM ${BASE} AS tools
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 ORT_DISABLE_TELEMETRY=1
RUN python -m venv /opt/tools && python -m venv --without-pip /opt/venv
ENV PATH=/opt/tools/bin:$PATH
WORKDIR /src
COPY pyproject.toml constraints.txt service/deploy/image/requirements.py ./

FROM tools AS wheel
COPY LICENSE README.md ./
COPY model/clickrate model/clickrate
COPY service/clickrate_service service/clickrate_service
RUN pip wheel --no-deps --wheel-dir /wheel .

# Dependencies come before the source, so that editing it does not install them again.
FROM tools AS trainer-build
# The default torch for x86-64 brings gigabytes of CUDA. An index of CPU builds avoids that.
ARG TORCH_INDEX_URL=
RUN if [ -n "$TORCH_INDEX_URL" ]; then \
      pip --python /opt/venv/bin/python install -c constraints.txt --no-deps --index-url "$TORCH_INDEX_URL" torch; \
    fi \
 && python requirements.py trainer > requirements.txt \
 && pip --python /opt/venv/bin/python install -c constraints.txt -r requirements.txt
COPY --from=wheel /wheel /wheel
RUN pip --python /opt/venv/bin/python install --no-deps /wheel/*.whl

FROM tools AS server-build
RUN python requirements.py server > requirements.txt \
 && pip --python /opt/venv/bin/python install -c constraints.txt -r requirements.txt \
 && find /opt/venv/lib/*/site-packages/numba /opt/venv/lib/*/site-packages/numpy -name tests -prune -exec rm -r {} +
COPY --from=wheel /wheel /wheel
COPY service/deploy/image/launcher.py service/deploy/image/precompile.py ./
COPY tests/fixtures/format-1/models every-kind
COPY tests/fixtures/tables-1/models tables
RUN pip --python /opt/venv/bin/python install --no-deps /wheel/*.whl \
 && /opt/venv/bin/python precompile.py every-kind tables \
 && install -m 755 launcher.py /opt/venv/bin/clickrate

# The two runtimes install over each other, so one has to go first.
FROM server-build AS gpu-server-build
RUN python requirements.py gpu > requirements.txt \
 && pip --python /opt/venv/bin/python uninstall --yes onnxruntime \
 && pip --python /opt/venv/bin/python install -c constraints.txt -r requirements.txt

FROM ${BASE} AS runtime
# The official image has pip, and no bytecode for the standard library, which a read-only root could never gain.
RUN stdlib="$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && rm -rf /usr/local/bin/pip* /usr/local/lib/python*/*-packages/* "$stdlib/ensurepip" \
 && python -m compileall -q -x '/(tests?|idlelib|lib2to3|tkinter|turtledemo)/' "$stdlib" \
 && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp clickrate \
 && install -d -o 10001 -g 10001 /data /data/models \
 && install -d -o 10001 -g 10001 -m 750 /served
ENV PATH=/opt/venv/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1 ORT_DISABLE_TELEMETRY=1
USER 10001:10001
ENTRYPOINT ["clickrate"]

FROM runtime AS trainer
COPY --from=trainer-build /opt/venv /opt/venv
WORKDIR /data
CMD ["--help"]

FROM runtime AS serving
ENV CLICKRATE_HOST=0.0.0.0 CLICKRATE_PORT=8000 CLICKRATE_MODELS=/data/models
EXPOSE 8000
HEALTHCHECK --interval=5s --timeout=3s --start-period=30s CMD ["python", "-c", \
  "import http.client, os; server = http.client.HTTPConnection('127.0.0.1', int(os.environ['CLICKRATE_PORT'])); server.request('GET', '/readyz'); raise SystemExit(server.getresponse().status != 200)"]
CMD ["serve"]

FROM serving AS gpu-server
COPY --from=gpu-server-build /opt/venv /opt/venv
ENV CLICKRATE_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM serving AS server
COPY --from=server-build /opt/venv /opt/venv
