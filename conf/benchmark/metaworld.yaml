name: metaworld
