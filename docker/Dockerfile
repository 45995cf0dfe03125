# One image for the server, a site and an admin. From the repository's root:
#   docker build -f docker/Dockerfile -t fedasr:cpu .
#   docker build -f docker/Dockerfile -t fedasr:cuda --build-arg DEVICE=cuda .
ARG DEVICE=cpu

FROM python:3.14-slim-trixie AS base
RUN python -m pip install --no-cache-dir uv
# The container cannot write bytecode, so without UV_COMPILE_BYTECODE every process would compile torch.
ENV UV_NO_CACHE=1 UV_SYSTEM_PYTHON=1 UV_COMPILE_BYTECODE=1
WORKDIR /usr/src/fedasr
COPY constraints.txt .

FROM base AS torch-cpu
RUN uv pip install --constraint constraints.txt --torch-backend cpu torch
# A container sees the host's PCI bus. The empty value selects the CPU even if a GPU is listed there.
ENV CUDA_VISIBLE_DEVICES=""

# The wheels contain the CUDA libraries; the driver is the host's. Triton needs a compiler at run time.
FROM base AS torch-cuda
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
RUN uv pip install --constraint constraints.txt torch

FROM torch-${DEVICE}
# For an analyst: --build-arg EXTRAS=analyst,lm
ARG EXTRAS=
COPY . .
RUN uv pip install --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /kit/home fedasr
USER 10001:10001
# A container runs as the kit's owner, who may have no /etc/passwd entry. HOME puts model downloads in the kit.
ENV USER=fedasr HOME=/kit/home PYTHONUNBUFFERED=1
WORKDIR /kit
ENTRYPOINT ["fedasr"]
CMD ["--help"]
