# One image for the service and for workers. docs/operations.md has the service's commands. For a worker:
#   docker run -d --gpus all -v worker:/data -v "$PWD/worker-credentials.json:/join/worker.json:ro" \
#       inferwatch worker /join/worker.json --name gpu-1
FROM python:3.12-slim

# git is for environments with a checkout, g++ for torch's compiler, and tini reaps the processes of killed runs.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 inferwatch \
    && install -d -o inferwatch -g inferwatch /data /join

WORKDIR /app
COPY constraints.txt .
# These pin all that pip installs during the build, the build backend included.
ARG PIP_CONSTRAINT=/app/constraints.txt
ARG PIP_BUILD_CONSTRAINT=/app/constraints.txt
# cpu; cuda, which is torch's usual build; or a backend that uv knows, such as cu128.
ARG TORCH=cpu
# In a layer of its own, which a change to our code does not rebuild.
RUN pip install --no-cache-dir uv \
    && if [ "$TORCH" != cuda ]; then export UV_TORCH_BACKEND="$TORCH"; fi \
    && uv pip install --system --no-cache --compile-bytecode --constraint constraints.txt torch
COPY . .
RUN pip install --no-cache-dir '.[fleet]'

USER 1000
WORKDIR /data
ENV INFERWATCH_HOME=/data HF_HOME=/data/huggingface
VOLUME /data
# The dashboard and the API; and where workers join.
EXPOSE 8501 8786
# Seldom, since each check takes a moment of a core from the benchmarks.
HEALTHCHECK --interval=5m --timeout=30s --start-period=2m --retries=2 CMD ["inferwatch", "health"]
ENTRYPOINT ["tini", "--", "inferwatch"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8501"]
