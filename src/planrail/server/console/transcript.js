export function transcriptPage() {}
