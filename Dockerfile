FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /built

FROM debian:bookworm-slim
# Health checks use curl, and distcp needs the public authorities for S3.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 7420 --user-group --home-dir /var/lib/keelfs --shell /usr/sbin/nologin keelfs \
    && install -d -m 700 -o keelfs -g keelfs /var/lib/keelfs
COPY --from=build /built/bin/keelfs /usr/local/bin/keelfs
USER 7420:7420
WORKDIR /var/lib/keelfs
EXPOSE 7420 7421
ENTRYPOINT ["keelfs"]
CMD ["--help"]
