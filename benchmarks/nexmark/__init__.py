"""The inputs, programs and checks of `benchmarks.auctions`, which follows Nexmark."""
