# One image for every part that is fedfill: coordinator, worker, site, and Prefect's server.
# PyTorch's wheels bring CUDA 13 along, so a GPU needs only its driver and NVIDIA's container toolkit.
FROM python:3.11-slim

# PyTorch compiles C for Triton's kernels, and C++ for torch.compile.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git g++ \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml requirements.lock README.md LICENSE /src/
COPY fedfill /src/fedfill
COPY fedfill_cli /src/fedfill_cli
COPY flows /src/flows
COPY tasks /src/tasks
COPY notebooks /src/notebooks
RUN pip install --no-cache-dir --constraint /src/requirements.lock /src && rm -rf /src

RUN useradd --create-home fedfill
USER fedfill
WORKDIR /home/fedfill
ENV DO_NOT_TRACK=1
CMD ["fedfill", "--help"]
