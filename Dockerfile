FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --features full && strip target/release/rowtide

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/rowtide rowtide
COPY --from=build /source/target/release/rowtide /usr/local/bin/rowtide
USER 10001:10001
WORKDIR /var/lib/rowtide
VOLUME /var/lib/rowtide
EXPOSE 1433 8433
ENTRYPOINT ["rowtide"]
CMD ["serve"]
