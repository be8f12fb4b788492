"""USD and USDZ, through OpenUSD."""
