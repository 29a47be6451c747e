ARG OPENTOFU_VERSION=1.11.5

FROM --platform=$BUILDPLATFORM golang:1.26-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=devel
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/lockstep ./cmd/lockstep

FROM ghcr.io/opentofu/opentofu:${OPENTOFU_VERSION}-minimal AS engine

FROM alpine:3.22
RUN apk add --no-cache ca-certificates git openssh-client tini tzdata \
 && addgroup -S -g 10001 lockstep \
 && adduser -S -u 10001 -G lockstep -h /var/lib/lockstep lockstep \
 && mkdir /etc/lockstep
COPY --from=engine /usr/local/bin/tofu /usr/local/bin/tofu
COPY --from=build /out/lockstep /usr/local/bin/lockstep

USER 10001:10001
WORKDIR /var/lib/lockstep
VOLUME /var/lib/lockstep
# Without api_token_file or client certificates, this serves only health, status and metrics.
ENV LOCKSTEP_BIND_ADDRESS=0.0.0.0
EXPOSE 8558
# With another port, or with TLS, set CTS_ADDRESS.
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s CMD ["lockstep", "health"]
# tini reaps orphans, and signals Lockstep alone, which then interrupts Terraform.
ENTRYPOINT ["tini", "--", "lockstep"]
CMD ["start", "-config-dir", "/etc/lockstep"]
