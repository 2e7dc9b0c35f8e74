name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup default 1.95 && rustup component add clippy rustfmt
      - name: Test
        # The runner's own kubectl and Helm come first on PATH; Miniconda supplies the rest.
        run: PATH=$PATH:$CONDA/bin hack/test

  binaries:
    needs: test
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, platform: linux-amd64}
          - {runner: ubuntu-22.04-arm, platform: linux-arm64}
          - {runner: macos-14, platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - run: TENON_COMMIT=$GITHUB_SHA cargo build --release --locked --bin tenon
      - run: tar -czf "tenon-${GITHUB_REF_NAME#v}-$PLATFORM.tar.gz" LICENSE -C target/release tenon
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: tenon-*.tar.gz

  images:
    needs: test
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, architecture: amd64}
          - {runner: ubuntu-24.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - name: Build and push the image
        run: |
          image=${REGISTRY:?set the repository variable REGISTRY}/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCHITECTURE
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker build --build-arg "TENON_COMMIT=$GITHUB_SHA" --tag "$image" .
          docker run --rm "$image" --version
          docker push "$image"

  publish:
    needs: [binaries, images]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Join the images, and push a chart that names them
        run: |
          repository=$REGISTRY/${GITHUB_REPOSITORY,,}
          image=$repository:${GITHUB_REF_NAME#v}
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          sed -i "s|^    repository: tenon$|    repository: $repository|" charts/tenon/values.yaml
          helm package charts/tenon --destination dist
          helm push dist/tenon-*.tgz "oci://$repository/charts"
      - name: Create the release
        working-directory: dist
        run: |
          sha256sum tenon-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes tenon-* SHA256SUMS
