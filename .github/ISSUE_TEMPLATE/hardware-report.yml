name: Report from a Mac
description: Tell us what the Neural Engine did, whether it worked or not.
body:
  - type: textarea
    id: doctor
    attributes:
      label: Output of `anneal doctor --json`
      description: It names your chip and OS, and holds nothing personal. Paste or attach it.
    validations:
      required: true
  - type: textarea
    id: run
    attributes:
      label: What you ran, and what it printed
      description: Figures from `anneal bench peak --json` are welcome too.
