"""Operations on any scene: filters, statistics, neighbours, tiles, order and pictures."""
