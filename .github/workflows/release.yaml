# A tag such as v0.2.0 publishes the image for amd64 and arm64, the binaries, and the chart.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
  packages: write
env:
  GH_TOKEN: ${{ github.token }}
  # Set the repository variable IMAGE to the image's name, and the secrets to a login for its registry.
  IMAGE: ${{ vars.IMAGE }}
  REGISTRY_USER: ${{ secrets.REGISTRY_USER || github.actor }}
  REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: |
          grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -qxE "appVersion: \"?${GITHUB_REF_NAME#v}\"?" charts/tiptoe/Chart.yaml
      - name: Build and push
        run: |
          tag=${IMAGE:?set the repository variable IMAGE}:${GITHUB_REF_NAME#v}-$ARCH
          docker build --tag "$tag" .
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker push "$tag"
          docker cp "$(docker create "$tag"):/usr/local/bin/tiptoe" "tiptoe-linux-$ARCH"
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.arch }}", path: "tiptoe-linux-*"}

  publish:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Join the images, and release the binaries and the chart
        run: |
          tag=$IMAGE:${GITHUB_REF_NAME#v}
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker buildx imagetools create --tag "$tag" "$tag-amd64" "$tag-arm64"
          sed -i "s|^  repository: .*|  repository: $IMAGE|" charts/tiptoe/values.yaml
          helm package charts/tiptoe --destination dist
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/* SHA256SUMS
