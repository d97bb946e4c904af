name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    name: ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    # No test has run on macOS, so a failure there does not hold up a release.
    continue-on-error: ${{ matrix.platform == 'macos-arm64' }}
    strategy:
      fail-fast: false
      matrix:
        # A binary needs the glibc that it was built on, so these runners are old ones.
        include:
          - { platform: linux-x86_64, runner: ubuntu-22.04, features: full }
          - { platform: linux-arm64, runner: ubuntu-22.04-arm, features: full }
          - { platform: macos-arm64, runner: macos-latest, features: delta }
    env:
      FEATURES: ${{ matrix.features }}
      PLATFORM: ${{ matrix.platform }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          cargo build --release --locked --features "$FEATURES"
      - name: Check that the binary works and has the tag's version
        run: |
          target/release/rowtide demo
          test "$(target/release/rowtide --version)" = "rowtide ${GITHUB_REF_NAME#v}"
      - name: Make the archive
        run: |
          name=rowtide-${GITHUB_REF_NAME#v}-$PLATFORM
          mkdir dist "$name"
          cp -R target/release/rowtide ./*.md LICENSE-* docs packaging "$name"
          target/release/rowtide man-pages "$name/man"
          tar -czf "dist/$name.tar.gz" "$name"
      - name: Make the Debian package
        if: runner.os == 'Linux'
        run: scripts/package-deb target/release/rowtide dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist

  draft:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum rowtide* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." rowtide* SHA256SUMS
