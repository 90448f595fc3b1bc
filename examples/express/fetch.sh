#!/bin/sh
# Put express 4.18.2 in a new folder, as a repository with a lock file. Then, from that folder:
#
#     eventplan run PATH/TO/bumps.toml
#
# Both bumps pass against the old node_modules. With `prepare`, the one that breaks the router is caught and named.
set -eu
mkdir "$1"
cd "$1"
# Debian's copy of the release, as the package on npm has no tests.
curl -fsSL -o source.tar.gz 'http://deb.debian.org/debian/pool/main/n/node-express/node-express_4.18.2+~4.17.14.orig.tar.gz'
echo 'a9ace1a92a2b0a7e3fcd7a7612553d6208a464561c15ad38f349fc3ab0d7cda0  source.tar.gz' | shasum -a 256 -c --status
tar -xzf source.tar.gz --strip-components=1
rm source.tar.gz
echo node_modules > .gitignore
npm pkg delete devDependencies.eslint devDependencies.nyc
npm install --package-lock-only --no-audit --silent
git init -q -b main
git add -A
git -c user.name=eventplan -c user.email=eventplan@localhost commit -q -m "express 4.18.2"
