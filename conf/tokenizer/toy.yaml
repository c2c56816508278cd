# Bytes and the words of the toy language. It needs no download.
name: toy
