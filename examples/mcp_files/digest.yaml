goal: Join two notes into one digest
steps:
  - {id: monday, tool: files.read_text_file, arguments: {path: monday.txt}}
  - {id: tuesday, tool: files.read_text_file, arguments: {path: tuesday.txt}}
  - id: digest
    tool: files.write_file
    arguments: {path: digest.txt, content: "${monday.content}${tuesday.content}"}
output: "${digest.content}"
