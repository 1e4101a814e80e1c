# See docs/docker.md. PyTorch's wheels bring CUDA with them, so plain Debian is enough.
ARG BASE=debian:12.11-slim
FROM ${BASE}

# g++ compiles a CPU's updates. EGL and Mesa draw MuJoCo's videos without a display.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates python3-venv python3-dev g++ libegl1 libgl1 libopengl0 libgl1-mesa-dri \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv \
    && useradd --uid 1000 cleanrl \
    && install --directory --owner cleanrl /work /work/runs
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1

# The dependencies, in layers that an edit to the code leaves alone.
# TORCH_INDEX is a package index to take torch from. PyTorch's CPU one makes the small image.
ARG TORCH_INDEX=
COPY constraints.txt pyproject.toml /src/
RUN pip install --no-deps --constraint /src/constraints.txt \
        ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch \
    && python -c "import tomllib; \
print(*tomllib.load(open('/src/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        > /src/requirements.txt \
    && pip install --constraint /src/constraints.txt --requirement /src/requirements.txt

COPY . /src
RUN pip install --no-deps --no-build-isolation /src

# HOME and USER serve any --user, including one that /etc/passwd does not list.
ENV HOME=/tmp USER=cleanrl PYTHONUNBUFFERED=1
USER 1000
WORKDIR /work
VOLUME /work/runs
ENTRYPOINT ["cleanrl-style"]
# A fixed folder, so that the same `docker run` resumes after `docker stop`.
CMD ["train", "os_c51_atari", "--env-id", "Breakout-v5", "--run-dir", "runs/os_c51_breakout"]
