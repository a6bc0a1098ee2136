# The control plane and the nodes share this image. Build it from the repository's root:
#   docker build -f deploy/Dockerfile -t duto .
FROM golang:1.26-bookworm AS go
FROM node:22-bookworm-slim AS node

FROM python:3.11-slim-bookworm AS build
# Node types whose drivers are left out cannot be published. The Kubernetes runner needs `kubernetes`.
ARG EXTRAS=all
# Installing compiles the console. Node.js stays behind in this stage.
COPY --from=node /usr/local /opt/node
ENV PATH=/opt/node/bin:$PATH
COPY . /source
RUN python -m venv /opt/duto \
 && /opt/duto/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]"

FROM python:3.11-slim-bookworm
# SQL Server's driver links to these libraries.
RUN apt-get update \
 && apt-get install -y --no-install-recommends libgssapi-krb5-2 libltdl7 \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/duto duto
COPY --from=go /usr/local/go /usr/local/go
COPY --from=build /opt/duto /opt/duto
ENV PATH=/opt/duto/bin:/usr/local/go/bin:$PATH \
    DUTO_HOME=/var/lib/duto/home \
    DUTO_HOST=0.0.0.0
USER 10001:10001
WORKDIR /var/lib/duto
EXPOSE 8420
ENTRYPOINT ["duto"]
CMD ["up"]
