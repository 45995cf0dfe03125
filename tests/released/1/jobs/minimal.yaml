name: minimal
language: de
