"""The differential test: no answer that calls itself complete differs from MySQL. See scripts/differential.

`recorder` plays each seed's `workload` on MySQL while Debezium follows it as a `scenario` says, and keeps a
`recording`. `comparison` serves that recording with snapflight, and needs neither MySQL nor Java.
"""
