# The service, and one worker with this machine's NVIDIA GPUs. See docs/operations.md.
name: inferwatch

services:
  credentials:
    build: .
    command: [credentials, --address, service, --output, /join/worker.json]
    volumes: ["data:/data", "join:/join"]
    healthcheck:
      disable: true

  service:
    build: .
    command: [serve, --host, 0.0.0.0, --port, "8501", --no-local-worker]
    hostname: service
    depends_on:
      credentials:
        condition: service_completed_successfully
    ports: ["127.0.0.1:8501:8501"]
    volumes: ["data:/data"]
    restart: unless-stopped
    stop_grace_period: 2m

  worker:
    build:
      context: .
      args:
        TORCH: cuda
    command: [worker, /join/worker.json, --name, gpu-1]
    hostname: gpu-1
    depends_on:
      credentials:
        condition: service_completed_successfully
    environment: [HF_TOKEN]
    volumes: ["worker:/data", "join:/join:ro"]
    shm_size: 2gb
    restart: unless-stopped
    stop_grace_period: 2m
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  data:
  join:
  worker:
