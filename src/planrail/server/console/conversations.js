export function conversationsPage() {}
