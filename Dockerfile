# The service listens on loopback only, so the container shares the host's network:
#   docker build -t inferwatch .
#   docker run --init --network host --volume inferwatch:/data [--gpus all] inferwatch
FROM python:3.12-slim

RUN useradd --create-home inferwatch && install -d -o inferwatch /data
WORKDIR /app
COPY constraints.txt .
# In a layer of its own, which a change to our code does not rebuild.
RUN pip install --no-cache-dir --constraint constraints.txt torch
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt .

USER inferwatch
WORKDIR /data
ENV INFERWATCH_HOME=/data HF_HOME=/data/huggingface
VOLUME /data
ENTRYPOINT ["inferwatch"]
CMD ["serve"]
