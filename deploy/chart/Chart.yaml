apiVersion: v2
name: berth
description: Berth on every node, offering its chips to pods and to resource claims.
version: 0.1.0
appVersion: 0.1.0
