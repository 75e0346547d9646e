// Makes each request with the npm package, whose retries are left to itself, and prints the turns that it got.
import OpenAI from "openai";

const turns = await Promise.all(
  JSON.parse(process.argv[2]).map(async ({ url, timeout, body }) => {
    const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: "none", timeout, maxRetries: 8 });
    let response = await client.responses.create({ model: "any", ...body });
    if (body.stream) for await (const event of response) response = event.response ?? response;
    return response.turn_id;
  }),
);
console.log(JSON.stringify(turns));
