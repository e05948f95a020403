# One image holds the sidecar and the operator.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p tiptoe -p tiptoe-operator
RUN image/link-static target/release /tiptoe && strip target/release/tiptoe-operator
RUN image/rootfs /rootfs /tiptoe target/release/tiptoe-operator

FROM scratch
COPY --from=build /rootfs /
ENV PATH=/usr/local/bin
USER 65532:65532
CMD ["tiptoe"]
