# One image for the coordinator and for members. From the project's folder:
#   docker build -f deploy/Dockerfile -t fedfraud .
FROM python:3.11-slim-bookworm AS build
# For a GPU, pass --build-arg TORCH_INDEX=https://pypi.org/simple
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
WORKDIR /source
COPY constraints.txt ./
RUN python -m venv /opt/fedfraud \
    && /opt/fedfraud/bin/pip install --no-cache-dir --index-url "$TORCH_INDEX" "$(grep '^torch==' constraints.txt)"
COPY pyproject.toml README.md LICENSE ./
COPY client client
COPY fedfraud fedfraud
COPY server server
COPY shared shared
COPY simulations simulations
RUN /opt/fedfraud/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends nginx-light libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 --user-group --home-dir /tmp fedfraud \
    && install -d -o fedfraud -g fedfraud -m 700 /var/lib/fedfraud
COPY --from=build /opt/fedfraud /opt/fedfraud
ENV PATH=/opt/fedfraud/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /var/lib/fedfraud
ENTRYPOINT ["fedfraud"]
CMD ["--help"]
